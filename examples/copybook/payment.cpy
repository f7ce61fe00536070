000100* A payment order, by card or by bank transfer.                   PAYMENT
000200 01  PAYMENT.                                                     PAYMENT
000300     05  PAY-ID              PIC 9(8).                            PAYMENT
000400     05  PAYEE               PIC X(20).                           PAYMENT
000500     05  AMOUNT              PIC S9(9)V99 COMP-3.                 PAYMENT
000600     05  METHOD-CODE         PIC X.                               PAYMENT
000700         88  BY-CARD         VALUE 'C'.                           PAYMENT
000800         88  BY-TRANSFER     VALUE 'T'.                           PAYMENT
000900     05  TRANSFER.                                                PAYMENT
001000         10  IBAN            PIC X(22).                           PAYMENT
001100     05  CARD REDEFINES TRANSFER.                                 PAYMENT
001200         10  CARD-NUMBER     PIC 9(16) COMP-3.                    PAYMENT
001300         10  FILLER          PIC X(13).                           PAYMENT
001400     05  FEE-COUNT           PIC S9(4) COMP.                      PAYMENT
001500     05  FEE                 PIC S9(3)V99                         PAYMENT
001600         OCCURS 0 TO 3 TIMES DEPENDING ON FEE-COUNT.              PAYMENT
